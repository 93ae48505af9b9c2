"""Stands in for ACLLite's AclLiteModel, which prints its failures and returns None."""

import acl
import standin_chip as chip
from acllite_resource import models


class AclLiteModel:
    def __init__(self, model_path, load_type=0):
        print("Init model resource start...")
        self._model = self._model_desc = None
        try:
            self._model = chip.Model(model_path)
            self._model_desc = acl.standin_handle("description", [self._model])
        except FileNotFoundError:
            print(f"model_path failed, please check. model_path={model_path}")
        except chip.AclError as error:
            raise Exception(f"acl.mdl.load_from_file failed ret_int={error.status}") from None
        self._is_destroyed = False
        models.append(self)

    def execute(self, input_list):
        ports = self._model.inputs
        if len(input_list) != len(ports):
            print("Gen model input dataset failed")
            return None
        if [array.nbytes for array in input_list] != [port.size for port in ports]:
            print("[WARNING] Input size not equal om size")
        try:
            return self._model.execute([chip.raw_bytes(array) for array in input_list])
        except chip.AclError as error:
            print(f"Execute model failed for acl.mdl.execute error, ret = {error.status}")
            return None

    def destroy(self):
        if not self._is_destroyed and self._model is not None:
            self._model.unload()
        self._is_destroyed = True

    def __del__(self):
        self.destroy()
