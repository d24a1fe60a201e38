"""`state[p]`: its formats, how it is shown, and how it is saved, loaded and resized."""
