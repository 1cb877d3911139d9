"""Lightning modules that take every knob, and a callback that brings them to any other."""
