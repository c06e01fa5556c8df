"""What the correlation functions, transforms, constraints and distributions share."""
