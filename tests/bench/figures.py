"""How the benchmarks print their results."""
import os
import statistics
from pathlib import Path


def show(label, values, digits):
    low, median, high = statistics.quantiles(values, n=4, method="inclusive")
    print(f"{label:24} median {median:.{digits}f}, quartiles {low:.{digits}f} to {high:.{digits}f}, "
          f"range {min(values):.{digits}f} to {max(values):.{digits}f}")


def conditions(daemon, load_before):
    """Needs the daemon's VMs to be running still."""
    kvm = any('"kvm": true' in record.read_text() for record in daemon.state_dir.glob("vms/*/vm.json"))
    model = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    return (f"{os.cpu_count()} x{model.partition(':')[2]}, {'KVM' if kvm else 'emulation'}, "
            f"load {load_before:.1f} before and {os.getloadavg()[0]:.1f} after")
