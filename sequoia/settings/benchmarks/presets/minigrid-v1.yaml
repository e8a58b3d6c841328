inherits: pixels
