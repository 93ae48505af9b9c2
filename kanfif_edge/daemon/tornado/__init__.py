"""A tornado detector in the daemon: its packet and its part of the status page."""

from kanfif_edge.daemon.tornado.packet import PACKET as PACKET
