"""Ascend chips and Huawei's tools for them."""
