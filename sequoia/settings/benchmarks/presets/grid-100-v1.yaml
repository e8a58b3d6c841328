inherits: grid-10-v1
