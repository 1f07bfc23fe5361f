"""What several front ends spell alike in the graph's operators. Each function returns a value."""
