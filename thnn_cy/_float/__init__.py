"""The modules compiled from generic/ for float32."""
