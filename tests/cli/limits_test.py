"""Input past each stated limit is refused under a cap on memory and CPU time, and a batch streams.

usage: limits_test.py SPMD
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

SPMD = sys.argv.pop(1)
MEMORY, CPU_SECONDS = 1 << 30, 10
SANITIZED = "ASAN_OPTIONS" in os.environ  # sanitizers reserve terabytes, and run slowly
QUERY = {"op": "relu", "mesh": "a=2", "inputs": ["[4@a]"]}


def cap(memory=MEMORY, seconds=CPU_SECONDS):
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))


def graph(ops, inputs=None, **more):
    return {
        "spmd_graph": 1,
        "inputs": inputs or {"x": "f32[4]"},
        "ops": ops,
        "outputs": ["x"],
    } | more


class Limits(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def file(self, contents, name="input.json"):
        path = self.folder / name
        path.write_text(contents if isinstance(contents, str) else json.dumps(contents))
        return path

    def archive(self, chunks):
        path = self.folder / "model.pt2"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, text in (
                ("archive_format", "pt2"),
                ("archive_version", "0"),
                ("byteorder", "little"),
            ):
                archive.writestr(f"model/{name}", text)
            with archive.open("model/models/model.json", "w") as member:
                member.writelines(chunks)
        return path

    def refused(self, cause, *arguments, **caps):
        done = subprocess.run(
            [SPMD, *arguments], capture_output=True, text=True, preexec_fn=lambda: cap(**caps)
        )
        self.assertEqual(done.returncode, 2, done.stderr)
        self.assertIn(cause, done.stderr)

    def refused_query(self, cause, command="infer", **changes):
        self.refused(cause, command, self.file(QUERY | changes))

    def refused_graph(self, cause, contents, *options, **caps):
        spec = self.file({"mesh": "a=2"}, "spec.json")
        self.refused(cause, "plan", self.file(contents), "--spec", spec, *options, **caps)

    def test_rank(self):
        self.refused_query("16", inputs=[{"shape": [1] * 17}])
        self.refused_query("16", mesh={"shape": [1] * 17})

    def test_devices(self):
        self.refused_query("16777216", mesh={"shape": [1 << 12, (1 << 12) + 1]})
        self.refused_query("16777216", mesh={"shape": [1 << 62] * 4})
        self.refused_query("64", "validate", mesh="a=65")

    def test_elements(self):
        self.refused_query("2^54", inputs=[{"shape": [1 << 27, (1 << 27) + 1]}])
        self.refused_query("2^54", inputs=[{"shape": [1 << 62] * 16}])
        self.refused_query("2^54", op="tile", attrs={"repeat_times": [1 << 62]})

    def test_cuts_and_operands(self):
        blocks = {"shape": [5000], "dims_mapping": [[{"blocks": [1] * 5000}, "a"]]}
        self.refused_query("4096", inputs=[blocks])
        self.refused_query("2048", op="concat", inputs=["[1]"] * 2049)

    def test_nesting(self):
        deep = "[" * 100_000 + "]" * 100_000
        self.refused("64", "infer", self.file(f'{{"op": {deep}}}'))
        self.refused("nest", "ops", "--rules", self.file(f'{{"ops": {deep}}}'))
        self.refused("256", "plan", self.archive([deep.encode()]))
        self.refused_graph("32", graph(["x = " + "relu(" * 100_000 + "x" + ")" * 100_000]))

    def test_sizes_of_files(self):
        self.refused("16 MiB", "infer", self.file('{"op": "' + "a" * (17 << 20) + '"}'))
        huge = self.file("{")
        os.truncate(huge, 1 << 34)
        self.refused("256 MiB", "plan", huge)
        self.refused("256 MiB", "ops", "--rules", huge)
        self.refused("limit", "plan", self.archive([b" " * (1 << 20)] * 257))

    def test_nodes(self):
        inner = {"scope": "b", "repeat": 1 << 20, "ops": ["x = relu(x)"]}
        self.refused_graph("4194304", graph([{"scope": "a", "repeat": 1 << 20, "ops": [inner]}]))

    def test_loop_trips(self):
        endless = graph(
            [{"while": "equal(y, y)", "do": ["x = relu(x)"]}], {"x": "f32[4]", "y": "i32[]"}
        )
        self.refused_graph("100000", endless, "--validate")

    @unittest.skipIf(SANITIZED, "the limit is minutes away under a sanitizer")
    def test_work_of_a_loop(self):
        loop = {"while": "equal(y, y)", "do": ["x = matmul(x, x)"]}
        endless = graph([loop], {"x": {"type": "f32[1024,1024]", "values": 0}, "y": "i32[]"})
        self.refused_graph("1e+09 elements", endless, "--validate", "--whole", seconds=60)

    def test_memory_of_a_whole_validation(self):
        large = graph(["x = relu(x)"], {"x": "f32[100000,100000]"})
        self.refused_graph("2e+08", large, "--validate", "--outputs", self.folder / "out.json")

    def test_a_batch_answers_each_line_as_it_arrives_in_constant_memory(self):
        line = json.dumps(QUERY).encode() + b" " * 1000 + b"\n"
        with subprocess.Popen(
            [SPMD, "infer", "-", "--json"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            preexec_fn=lambda: cap(32 << 20),
        ) as batch:
            for count in [1, 1] + [50] * (10 if SANITIZED else 1000):  # 50 MB in all
                batch.stdin.write(line * count)
                batch.stdin.flush()
                for _ in range(count):
                    self.assertIn(b'"outputs"', batch.stdout.readline())
            batch.stdin.close()
        self.assertEqual(batch.returncode, 0)

    def test_a_closed_pipe_is_an_error(self):
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run([SPMD, "ops"], stdout=writer, stderr=subprocess.PIPE, text=True)
        os.close(writer)
        self.assertEqual(done.returncode, 2)
        self.assertIn("the pipe is closed", done.stderr)


unittest.main()
