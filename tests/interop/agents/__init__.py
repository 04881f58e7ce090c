"""Real agent frameworks with scripted models, for the checks to put behind the hub."""
