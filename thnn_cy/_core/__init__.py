"""The modules compiled from pyx/, which serve both dtypes."""
