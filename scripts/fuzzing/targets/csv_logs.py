"""A CSV file is refused, or gives the logs that it gives once the standard library has rewritten it."""

import csv
import io

from fuzzing.log_files import expanded, logs_of, shortened

_HEADER = "note,blockNumber,logIndex,address,topics,timestamp,data\n"


def seeds() -> list[bytes]:
    texts = [
        _HEADER + 'a,7,3,$0,"$2,$3",9,0x01\n"b ""c""",0x8,0,$1,,2024-01-05 13:00:23 UTC,0x\n',
        _HEADER + "\"a\nb\",7,3,$0,[HexBytes('$2')],Jan-05-2024 1:00:23 PM +01:00,b'\\x00a'\n\n" + _HEADER,
        "title\r\nblock;logIndex;address;topic0;topic1;removed;data\r\n1.000.000;3.0;$0;$2;;true;$3",
        "number\thash\tparentHash\ttimestamp\n7\t$2\t$3\t05.01.2024 13:00:23\n8\t$4\t$2\t1.7e9\n",
    ]
    return [shortened(text) for text in texts]


def check(data: bytes) -> None:
    logs = logs_of(text := expanded(data))
    if logs is None or not text.startswith(_HEADER.encode()):
        return
    rewritten = io.StringIO()
    try:
        rows = csv.reader(io.StringIO(text.decode(), newline=""), strict=True, skipinitialspace=True)
        csv.writer(rewritten, quoting=csv.QUOTE_ALL).writerows(rows)
    except (csv.Error, UnicodeDecodeError):
        return
    if (again := logs_of(rewritten.getvalue().encode())) not in (None, logs):
        raise AssertionError(f"{logs}, but {again} when every cell is quoted")
