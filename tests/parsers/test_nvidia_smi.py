import re

import pytest
from simulate import Gpu, gpus_of, nccl_init, smi_table, smi_topo, tagged

OLD_TABLE = """\
| NVIDIA-SMI 352.79     Driver Version: 352.79         |
|   0  Tesla K80           Off  | 0000:04:00.0     Off |                    0 |
|ERR!   37C    P0    N/A /  N/A |     10MiB /  4095MiB |     N/A   E. Process |
|  GPU       PID  Type  Process name                               Usage      |
|    0      4120    C   python train.py                                 8MiB |
"""
MIG_TABLE = """\
| NVIDIA-SMI 610.57.04   KMD Version: 610.57.04   CUDA UMD Version: 13.3 |
|   0  NVIDIA H200          On  |   00000000:83:00.0 Off |                   On |
| N/A   36C    P0   295W / 700W |   16959MiB / 143771MiB |     N/A      Default |
|                               |                        |              Enabled |
| MIG devices:                                                                  |
|  0    2   0   0  |  16925MiB / 71424MiB    | 16      0 |  3   0    3    0    3 |
|                  |      0MiB / 59237MiB    |           |                       |
|    0    2    1            4120      C   ./burn                       13526MiB |
"""
QUERY = """\
==============NVSMI LOG==============
Timestamp                                 : Tue Mar  4 10:00:00 2025
Driver Version                            : 535.104.05
GPU 00000000:1B:00.0
    Product Name                          : NVIDIA A100
    GPU UUID                              : GPU-aa
    Clocks Event Reasons
        SW Power Cap                      : Active
        HW Thermal Slowdown               : {thermal}
    FB Memory Usage
        Total                             : 40960 MiB
        Used                              : 512 MiB
    BAR1 Memory Usage
        Total                             : 65536 MiB
        Used                              : 1 MiB
    ECC Errors
        Volatile
            DRAM Uncorrectable            : {ecc}
        Aggregate
            DRAM Uncorrectable            : 7
    Processes
        Process ID                        : 4120
            Type                          : C
            Used GPU Memory               : 500 MiB
"""
HEALTHY_QUERY = QUERY.format(thermal="Not Active", ecc=0)
XML = """\
<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
\t<driver_version>535.104.05</driver_version>
\t<gpu id="00000000:1B:00.0">
\t\t<mig_devices><mig_device><fb_memory_usage><used>9 MiB</used></fb_memory_usage></mig_device></mig_devices>
\t\t<fb_memory_usage>
\t\t\t<total>40960 MiB</total>
\t\t\t<used>512 MiB</used>
\t\t</fb_memory_usage>
\t\t<processes><process_info><pid>4120</pid><used_memory>500 MiB</used_memory></process_info></processes>
\t</gpu>
</nvidia_smi_log>
"""
CSV = """\
timestamp, index, pci.bus_id, memory.used [MiB], utilization.gpu [%]
2025/03/04 10:00:00.100, 0, 00000000:1B:00.0, 5 MiB, 3 %
2025/03/04 10:00:05.100, 0, 00000000:1B:00.0, 512 MiB, [N/A]
"""
DMON = (
    "# gpu    pwr  gtemp     sm\n# Idx      W      C      %\n    0     70     42      -\n    1     71     40    100\n"
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (OLD_TABLE, ("0000:04:00.0", "352.79", 10, None, (4120,))),
        (MIG_TABLE, ("0000:83:00.0", "610.57.04", 16959, None, (4120,))),
        (HEALTHY_QUERY, ("0000:1b:00.0", "535.104.05", 512, None, (4120,))),
        (XML, ("0000:1b:00.0", "535.104.05", 512, None, (4120,))),
        (XML.replace("\n", "").replace("\t", ""), ("0000:1b:00.0", "535.104.05", 512, None, (4120,))),
        (XML[: XML.index("<processes>")], ("0000:1b:00.0", "535.104.05", 512, None, ())),
        (CSV, ("0000:1b:00.0", None, 512, None, ())),
        (CSV.replace(" MiB", "").replace(", ", ";"), ("0000:1b:00.0", None, 512, None, ())),
    ],
    ids=["352", "mig", "query", "xml", "xml-on-one-line", "xml-cut", "csv", "csv-resaved"],
)
@pytest.mark.parametrize("wrap", [str, lambda text: tagged(0, text, "stdout")], ids=["plain", "tagged"])
def test_each_form_gives_one_healthy_gpu(report, text, expected, wrap):
    diagnosis = report(wrap(text + "\n"))
    assert [(g.bus_id, g.driver, g.memory_used_mib, g.utilization, g.pids) for g in diagnosis.gpus] == [expected]
    assert (diagnosis.verdict.cause, diagnosis.inputs[0].kinds, diagnosis.inputs[0].problems) == (
        "inconclusive",
        ("nvidia-smi",),
        (),
    )


def test_dmon(read):
    assert read(DMON).table("gpus").select("index", "power_w", "utilization").rows() == [(0, 70, None), (1, 71, 100)]


def test_csv_columns_come_in_the_order_asked_for(report):
    assert [gpu.index for gpu in report("persistence_mode, memory.used [MiB], index\nEnabled, 5 MiB, 3\n").gpus] == [3]


def test_a_long_header_does_not_run_on_into_its_rows(report):
    text = "clocks_event_reasons.hw_thermal_slowdown,memory.used [MiB],driver_version,index\n"
    assert [gpu.index for gpu in report(text + "0,5,550.54,3\n0,7,550.54,4\n").gpus] == [3, 4]


def test_csv_without_a_header_gets_a_message(report):
    diagnosis = report("2025/03/04 10:00:00.100, 0 %, 512 MiB\n")
    assert not diagnosis.gpus
    assert "noheader" in diagnosis.inputs[0].problems[0].text


@pytest.mark.parametrize(
    "change", [str, lambda text: text.expandtabs(8), lambda text: text.replace("\tGPU0", "\t\x1b[4mGPU0", 1)]
)
def test_topo(read, change):
    links = read(change(smi_topo([0, 0, 1]))).table("topology")
    paths = {(source, target): path for source, target, path in links.select("source", "target", "path").rows()}
    assert (len(paths), paths["GPU0", "GPU1"], paths["GPU2", "mlx5_0"]) == (12, "PIX", "SYS")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (QUERY.format(thermal="Active", ecc=0), "thermal-slowdown"),
        (QUERY.format(thermal="Not Active", ecc=2), "uncorrectable-ecc"),
        (OLD_TABLE.replace("37C    P0", "ERR!  ERR!"), "unreadable"),
        ("index, clocks_event_reasons.active\n0, 0x0000000000000048\n1, 0x0000000000000004\n", "hardware-slowdown"),
    ],
)
def test_alerts_name_the_gpu(report, text, kind):
    verdict = report({"nvidia-smi-node7.txt": text}).verdict
    assert (verdict.cause, verdict.kind, verdict.action) == ("gpu-fault", kind, "drain")
    assert [(gpu.host, gpu.index) for gpu in verdict.culprit_gpus] == [("node7", 0)]
    assert "kubectl cordon node7" in verdict.next_steps[0]


FIRST, SECOND = smi_table(gpus_of(0)), smi_table(gpus_of(1))
INITS = "".join(nccl_init(rank, 8) for rank in range(8))


@pytest.mark.parametrize(
    ("files", "hosts"),
    [
        ({"smi.txt": FIRST + smi_table(gpus_of(0), seconds=900)}, [None]),
        ({"smi.txt": FIRST, "topo.txt": smi_topo([0] * 4), "q.txt": HEALTHY_QUERY.replace("4120", "4007")}, [None]),
        ({"smi.txt": FIRST + SECOND}, [None, None]),
        ({"smi-run1.txt": FIRST, "smi-v100.txt": SECOND}, [None, None]),
        ({"nvidia-smi-node1.txt": FIRST, "node2/nvidia-smi.txt": SECOND}, ["node2", "node1"]),
        ({"smi.txt": f"==> gpu7 <==\n{FIRST}me@gpu8:~$ nvidia-smi\n{SECOND}"}, ["gpu7", "gpu8"]),
        ({"smi.txt": "".join(f"gpu{n}: {line}\n" for line in FIRST.splitlines() for n in (7, 8))}, ["gpu7", "gpu8"]),
        ({"a.txt": SECOND, "b.txt": FIRST, "job.log": INITS}, ["node02", "node01"]),
        ({"a.txt": smi_table([Gpu({})] * 4), "job.log": INITS}, [None]),
    ],
    ids=[
        "repeated",
        "three-forms",
        "other-pids",
        "no-host-in-name",
        "names",
        "headings",
        "pdsh",
        "pids",
        "same-bus-ids",
    ],
)
def test_snapshots_are_counted_once_per_machine(report, files, hosts):
    assert [gpu.host for gpu in report(files).gpus] == [host for host in hosts for _ in range(4)]


def test_bus_ids_name_the_only_host_that_has_them(report):
    log = INITS.replace(
        "rank 4 nranks 8 cudaDev 0 nvmlDev 0 busId 1b000", "rank 4 nranks 8 cudaDev 0 nvmlDev 0 busId 4000"
    )
    assert [gpu.host for gpu in report({"job.log": log, "a.txt": OLD_TABLE}).gpus] == ["node02"]


def test_numbers_too_large_to_be_real_are_left_out(report):
    damaged = OLD_TABLE.replace("4120", "9" * 30) + HEALTHY_QUERY.replace("4120", "9" * 30)
    assert [gpu.pids for gpu in report(damaged).gpus] == [(), ()]


def test_pmon_and_compute_apps_list_processes(read, report):
    pmon = (
        "# gpu   pid  type   sm  mem  command\n# Idx     #   C/G    %    %  name\n    0  4120     C   99   10  python\n"
    )
    apps = "gpu_uuid, pid, process_name, used_gpu_memory [MiB]\nGPU-aa, 77, python, 900 MiB\nGPU-aa, 4120, x, 5 MiB\n"
    assert read(pmon).table("gpu_processes").select("index", "pid", "name").rows() == [(0, 4120, "python")]
    assert [gpu.pids for gpu in report({"q.txt": HEALTHY_QUERY, "apps.csv": apps}).gpus] == [(77, 4120)]


@pytest.mark.parametrize(
    "saved",
    [
        "timestamp,index,memory.used [MiB],power.draw [W]\n3/4/2025 10:00,1,437 MiB,69.5 W\n",
        "sep=;\ntimestamp; index; memory.used [MiB]; power.draw [W]\n04.03.2025 10:00;1;437;69,5\n",
        '"timestamp"," index"," memory.used [MiB]"," power.draw [W]"," pstate"\r\n'
        '"2025/03/04 10:00:00.100"," 1"," 437 MiB"," 69,5"," P0"\r\n',
        "index\tmemory.used [MiB]\tpower.draw [W]\n1\t437\t69.5\n",
        "GPUs on Monday,,,\n,,,\nindex, memory.used [MiB], power.draw [W],\n1, 437 MiB, 69.5 W,\n,,,\n",
    ],
    ids=["dates", "semicolons", "quotes", "tabs", "title and empty cells"],
)
def test_csv_that_a_spreadsheet_saved(read, saved):
    assert read(saved).table("gpus").select("index", "memory_used_mib", "power_w").rows() == [(1, 437, 69.5)]


@pytest.mark.parametrize(
    "change", [lambda text: re.sub(r"[ \t]+", " ", text), str.expandtabs], ids=["collapsed", "tabs"]
)
def test_tables_whose_spacing_changed(read, change):
    text = smi_table(gpus_of(0)) + smi_topo([0, 0, 1, 1])
    for name in ("gpus", "gpu_processes", "topology"):
        clean, changed = (read(each).table(name).drop("quote", strict=False) for each in (text, change(text)))
        assert clean.height
        assert changed.equals(clean)


def problems_of(run):
    return run.table("problems")["problem"].to_list()


def test_csv_of_hundreds_of_fields(read):
    fields = [f"ecc.errors.corrected.aggregate.unit_{n} [us]" for n in range(300)]
    run = read(
        f"timestamp, {', '.join(fields)}, index, memory.used [MiB]\n2025/03/04 10:00:00.1, {'0 us, ' * 300}2, 7 MiB\n"
    )
    assert (run.table("gpus").select("index", "memory_used_mib").rows(), problems_of(run)) == ([(2, 7)], [])


@pytest.mark.parametrize(
    ("separator", "memory", "power"),
    [
        (",", '"32,768"', '"1,020.50"'),
        (";", "32.768", "1.020,5"),
        (";", "32\u202f768 MiB", "1020,500"),
        (",", "32768.0", "1.0205E+03"),
        (",", "32 GiB", "1020.50 W"),
    ],
)
def test_figures_as_a_spreadsheet_spells_them(read, separator, memory, power):
    rows = [["index", "memory.used [MiB]", "power.draw [W]"], ["1.0", memory, power]]
    run = read("".join(separator.join(row) + "\n" for row in rows))
    assert run.table("gpus").select("index", "memory_used_mib", "power_w").rows() == [(1, 32768, 1020.5)]
    assert problems_of(run) == []


@pytest.mark.parametrize("cell", ["#DIV/0!", "about 500", "32.768", "4 TB", "1e999"])
def test_a_cell_that_is_no_sure_figure_is_named(read, cell):
    run = read(f"index, memory.used [MiB]\n0, 5 MiB\n1, {cell}\n2, [N/A]\n3,\n")
    assert run.table("gpus")["memory_used_mib"].to_list() == [5, None, None, None]
    assert [(line, cell in text) for line, text in run.table("problems").select("line", "problem").rows()] == [
        (3, True)
    ]


@pytest.mark.parametrize(
    ("text", "memory", "problem"),
    [
        ("Index, Memory Used [MiB], Driver Version\n0, 437, 550.54\n", [437], None),
        ("GPU, memory.used (GiB)\n0, 0.5\n", [512], None),
        ("index, VRAM [MiB], utilization.gpu [%]\n0, 437, 9\n", [None], "not read: VRAM [MiB]"),
        ("layer, peak [MiB]\n0, 437\n", [], "not read: layer, peak [MiB]"),
        ("Card, Model, Used\n0, NVIDIA A100-SXM4-40GB, 437\n", [], "renamed columns"),
        ("Card, Used, Busy\n0, 437 MiB, 9 %\n", [], "renamed columns"),
        ("index, memory.used [MiB]\n", [], "no row"),
    ],
)
def test_csv_with_renamed_columns_is_read_or_named(read, text, memory, problem):
    run = read(text)
    assert run.table("gpus")["memory_used_mib"].to_list() == memory
    assert [problem in each for each in problems_of(run)] == [True] * bool(problem)


@pytest.mark.parametrize(
    "line",
    [
        "NVIDIA drivers were updated, and the job hung again",
        "A100s, eight of them, each using about 400 W",
        "1, then 2, and later the usage drops to 0 %",
        "10:15, Rank 3 is at 100 %",
        "1, 0.52, 0.93",
        "loss, memory.used",
        "peak so far [MiB]\n1, 2",
    ],
)
def test_prose_and_other_figures_are_no_csv(read, line):
    run = read(line + "\n")
    assert (run.has("gpus"), problems_of(run)) == (False, [])
