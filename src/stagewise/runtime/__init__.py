"""The compiler, the vector and atomic primitives, order-free sums and the thread team."""
