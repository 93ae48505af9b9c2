"""Stands in for Huawei's ais_bench."""
