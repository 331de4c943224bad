"""The classes of transformers that have an equal backbone here."""

from .stock import StockClass
from .stock_roberta import StockRoberta

EXPORT_FORMAT_VERSION = 1
STOCK_CLASSES: dict[str, StockClass] = {stock.model_type: stock for stock in [StockRoberta()]}
