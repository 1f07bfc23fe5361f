from contextvars import ContextVar

CONVOLUTION: ContextVar[int]
