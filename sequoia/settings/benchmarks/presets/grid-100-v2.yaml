inherits: grid-100-v1
