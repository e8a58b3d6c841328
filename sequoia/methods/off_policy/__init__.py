"""What the learners that train from replay share: the buffer, the collector and the loop."""
