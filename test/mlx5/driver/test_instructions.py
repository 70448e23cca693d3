"""What the fast path costs, counted by callgrind. Run with -s to see the figures."""
import json
import re
import subprocess

import pytest

FORBIDDEN = re.compile(
    r'mutex|(?<![bc])lock|alloc|operator new|syscall|clock_gettime|sched_yield')


@pytest.mark.plain_build
@pytest.mark.parametrize('burst, limit', [(32, 100), (1, 200)])
def test_post_and_poll_cost(build, tmp_path, burst, limit):
    subprocess.run(['valgrind', '--tool=callgrind', '--callgrind-out-file=counts',
                    '--compress-strings=no',
                    '--toggle-collect=rdmadev_post_send', '--toggle-collect=rdmadev_poll',
                    build / 'test/mlx5/driver/instruction_count', f'--gtest_filter=*/{burst}',
                    '--gtest_output=json:report.json'], cwd=tmp_path, check=True, timeout=300)
    counts = (tmp_path / 'counts').read_text()
    report = json.loads((tmp_path / 'report.json').read_text())
    writes = int(report['testsuites'][0]['testsuite'][0]['writes'])

    each = int(re.search(r'^totals: (\d+)', counts, re.M)[1]) / writes
    print(f'bursts of {burst}: {each:.1f} instructions for each WRITE')
    assert 20 < each <= limit

    called = set(re.findall(r'^fn=([^(\n]*)', counts, re.M))
    assert 'rdmadev_poll' in called
    assert not [name for name in called if FORBIDDEN.search(name)]
