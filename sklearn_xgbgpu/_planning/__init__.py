"""What the machines have, what a job needs, and which rows go where."""
