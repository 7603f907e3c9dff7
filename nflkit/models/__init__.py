"""Pretrained models: fetching them, reading their weights and tokenizers, and exporting trained ones.

The encoders other than RoBERTa's are here too.
"""
