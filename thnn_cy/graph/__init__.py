"""The network compiler: one graph for every front end, and what runs it.

    front end ─▶ Source ─ trace ─▶ Graph ─ passes ─ schedule ─ memory plan ─▶ Program

- `source.py`: a front end describes its network as plain calls of its own operators. It
  registers a *lowering* for each, which spells it in the graph's operators once shapes are known.
- `values.py`: the graph for one set of input shapes. `operators/` has each operator's shape rule,
  NumPy definition and native step.
- `passes/`: functions from graph to graph.
- `schedule.py`: gives each value a place (`views.py`) and turns each node into steps.
- `memory.py` and `program.py`: place the buffers in one arena, and run the steps.
- `runner.py`: keeps a few programs for a source, one for each set of input shapes.
- `portable.py` and `sizes.py`: the graph with free axes that an export starts from.

Nothing here is public.
"""
