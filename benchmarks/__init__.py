"""Times thnn_cy against its peers. Run `python -m benchmarks --help`.

The peers' processes import this package, so this file must not import thnn_cy.
"""
