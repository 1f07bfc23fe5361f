"""Channels-last convolutions that run in bands of rows. banded.pxd says what they compute."""

include "layer.pxi"
include "plan.pxi"
include "schedule.pxi"
include "kept.pxi"
include "repacking.pxi"
