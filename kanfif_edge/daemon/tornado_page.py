from kanfif_edge.daemon.tornado.page import section as section
