"""The graph's operators. Each class has its shape rule, its definition and its native step.

An axis is never negative here, and an image is (N, C, *axes) with one to three spatial axes. The
order of a value's elements in memory is not part of the graph: see `schedule.py`.
"""
