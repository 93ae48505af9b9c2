"""mosec serving the file that GRAPH names, on raw bytes: `python -m bench.mosec_peer --address 127.0.0.1`."""

import os

import mosec
import numpy as np
import onnxruntime


class Graph(mosec.Worker):
    def __init__(self):
        # Not subjects.plain_session, whose module would put torch in the peer's memory.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(os.environ["GRAPH"], options)

    def deserialize(self, data):
        values = np.frombuffer(data, np.float32)
        return {"seq_input": values[:15].reshape(1, 3, 5), "img_input": values[15:].reshape(1, 8, 156, 156)}

    def forward(self, feeds):
        return self.session.run(None, feeds)

    def serialize(self, outputs):
        return b"".join(output.tobytes() for output in outputs)


if __name__ == "__main__":
    server = mosec.Server()
    server.append_worker(Graph)
    server.run()
