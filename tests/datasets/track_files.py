"""Small track files."""

from datetime import datetime, timedelta

START = datetime(2021, 4, 16)
COLUMNS = "SID,SEASON,BASIN,NAME,ISO_TIME,LAT,LON,TRACK_TYPE,USA_STATUS,USA_WIND,USA_PRES,USA_SSHS,USA_RMW"
UNITS = " ,Year, , , ,degrees_north,degrees_east, , ,kts,mb,1,nmile"


def deck_line(hours=0, lat="125N", lon="1300E", wind=50, pressure=990, rmw=20, **others):
    given = {"number": 2, "minutes": "", "kind": "TS", "threshold": 34, "radii": (40, 30, 20, 10)}
    given |= {"name": "ALPHA", "start": START, **others}
    time = given["start"] + timedelta(hours=hours)
    fields = ["WP", f"{given['number']:02}", f"{time:%Y%m%d%H}", given["minutes"], "BEST", 0, lat, lon, wind]
    fields += [pressure, given["kind"], given["threshold"], "NEQ", *given["radii"], 1006, 200, rmw]
    fields += [0, 0, "W", 0, "", 0, 0, given["name"], "M", ""]
    return ",".join(f"{field:>4}" for field in fields).strip()


def ibtracs_row(hours=0, lat=12.5, lon=130.0, wind=50, pressure=990, rmw=20, **others):
    given = {
        "sid": "2021106N12130",
        "name": "ALPHA",
        "type": "main",
        "status": "TS",
        "start": START,
        **others,
    }
    time = given["start"] + timedelta(hours=hours)
    cells = [given["sid"], time.year, "NA", given["name"], time, lat, lon, given["type"], given["status"]]
    return ",".join(map(str, [*cells, wind, pressure, 0, rmw]))


def write_lines(path, lines):
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path
