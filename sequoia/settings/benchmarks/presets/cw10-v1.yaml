inherits: continual-world
