"""Extreme value analysis of one series: block maxima and threshold exceedances."""
