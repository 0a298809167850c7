"""One package a stage. Stages exchange model values and never import one another."""
