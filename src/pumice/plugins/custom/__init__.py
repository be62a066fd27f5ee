"""Users' own plugins: what they are written against, and the guard between them and the scheduler."""
