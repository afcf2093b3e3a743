"""What the examples share: their options, a model client, and the scripted model."""
