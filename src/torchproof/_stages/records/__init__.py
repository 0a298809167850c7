"""What torchproof keeps in a project: locks, plans and runs."""
