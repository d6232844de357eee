"""Linear and diffeomorphic registration."""
