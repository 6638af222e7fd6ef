"""Forecasts of prices and carbon intensity from their history and from series that are known ahead.

Pure: no I/O and no clock.
"""

from slackwater.forecast.model import Model, fit, predict

__all__ = ["Model", "fit", "predict"]
