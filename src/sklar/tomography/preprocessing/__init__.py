"""Steps before reconstruction: flat-field correction, the noise, the axis, and the faults of many views."""
