"""Stands in for ACLLite's AclLiteResource, whose destructor ends ACL under any model still in use."""

from contextlib import suppress

import standin_chip as chip

models = []


class AclLiteResource:
    def __init__(self, device_id=0):
        self.device_id = device_id

    def init(self):
        print("init resource stage:")
        try:
            chip.init("acllite")
            chip.set_device(self.device_id)
        except chip.AclError as error:
            raise Exception(f"acl.init failed ret_int={error.status}") from None

    def __del__(self):
        print("acl resource release all resource")
        for model in models:
            model.destroy()
        with suppress(chip.AclError):
            chip.finalize()
