"""The `shared` strategy: one tree a round for all classes. core.py has the round."""
