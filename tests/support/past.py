"""The real command, writing its records as if some days ago: `past.py DAYS ARGS...`."""

import sys
from datetime import datetime, timedelta

from bernstein.cli.main import main
from bernstein.log import writer

AGO = timedelta(days=int(sys.argv.pop(1)))


class Earlier(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.now(tz) - AGO


writer.datetime = Earlier
main()
