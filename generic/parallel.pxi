from thnn_cy._core.parallel cimport Task, for_each  # no-cython-lint
