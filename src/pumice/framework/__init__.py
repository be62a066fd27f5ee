"""The plugin protocols, and the caches that turn plugins into fast answers."""
