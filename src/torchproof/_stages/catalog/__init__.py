"""Which torch builds each source holds. No list of versions is kept in the code."""
