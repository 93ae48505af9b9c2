"""Writes small Himawari, FY-4 and gridded files of a known temperature field.

Pixels are placed by the CGMS formulas for a geostationary view, so the readers are checked against those.
"""

import bz2
import struct
from datetime import datetime, timedelta

import numpy as np

EQUATOR_KM, POLE_KM, ORBIT_KM = 6378.137, 6356.7523, 42164.0
MICROMETRES = {7: 3.9, 8: 6.2, 13: 10.4, 15: 12.4}
LIGHT, PLANCK, BOLTZMANN = 299792458.0, 6.62607e-34, 1.380649e-23


def field(lat, lon, micrometres, centre):
    """Kelvin. It rises by 2 for each degree north, 1 for each degree east, and 3 for each micrometre."""
    east = (lon - centre[1] + 180) % 360 - 180
    return 220 + 2 * np.clip(lat - centre[0], -8, 8) + np.clip(east, -8, 8) + 3 * micrometres


def expected_crop(centre, micrometres=(3.9, 6.2, 10.4, 12.4), field_centre=None):
    offsets = np.linspace(-3.875, 3.875, 156)
    lat, lon = centre[0] - offsets[:, None], centre[1] + offsets
    return np.stack([field(lat, lon, each, field_centre or centre) for each in micrometres])


def _ground(columns, lines, factor, sub_lon):
    """Latitude and longitude at offsets east and south of the sub-satellite pixel; NaN in space."""
    x, y = np.meshgrid(*(np.radians(offsets * 2.0**16 / factor) for offsets in (columns, lines)))
    flattening = (EQUATOR_KM / POLE_KM) ** 2
    along, spread = ORBIT_KM * np.cos(x) * np.cos(y), np.cos(y) ** 2 + flattening * np.sin(y) ** 2
    with np.errstate(invalid="ignore"):
        distance = (along - np.sqrt(along**2 - spread * (ORBIT_KM**2 - EQUATOR_KM**2))) / spread
    out, east = ORBIT_KM - distance * np.cos(x) * np.cos(y), distance * np.sin(x) * np.cos(y)
    lat = np.arctan(flattening * -distance * np.sin(y) / np.hypot(out, east))
    return np.degrees(lat), np.degrees(np.arctan(east / out)) + sub_lon


def _block(number, length, layout="", *values):
    return struct.pack("<BI" if number == 10 else "<BH", number, length) + struct.pack(
        "<" + layout, *values
    ).ljust(length - (5 if number == 10 else 3), b"\0")


def write_hsd(folder, time, band, centre, segments=(2, 3, 4, 5), packed=False):
    """Some of the ten segments of a full disk, at a twentieth of the real resolution."""
    side, factor, sub_lon = 280, 20466275 // 20, 140.7
    lines, middle = side // 10, (side + 1) / 2
    day = (time - datetime(1858, 11, 17)) / timedelta(days=1)
    metres = MICROMETRES[band] * 1e-6

    def radiance(kelvin):
        return 2e-6 * PLANCK * LIGHT**2 / metres**5 / np.expm1(PLANCK * LIGHT / BOLTZMANN / metres / kelvin)

    gain = radiance(220 + 25 + 3 * MICROMETRES[band]) / 60000
    folder.mkdir(parents=True, exist_ok=True)
    for segment in segments:
        first = (segment - 1) * lines + 1
        lat, lon = _ground(
            np.arange(1, side + 1) - middle, np.arange(lines) + first - middle, factor, sub_lon
        )
        counts = np.nan_to_num(radiance(field(lat, lon, MICROMETRES[band], centre)) / gain, nan=65534)
        timeline = time.hour * 100 + time.minute
        blocks = [
            _block(
                1,
                282,
                "HB16s16s4s2sHddd",
                11,
                0,
                b"Himawari-8",
                b"MSC",
                b"FLDK",
                b"",
                timeline,
                *[day + 2e-4] * 3,
            ),
            _block(2, 50, "HHH", 16, side, lines),
            _block(
                3, 127, "dIIffddd", sub_lon, factor, factor, middle, middle, ORBIT_KM, EQUATOR_KM, POLE_KM
            ),
            _block(4, 139, "6d", day, sub_lon, 0, ORBIT_KM, sub_lon, 0),
            _block(5, 147, "HdHHH", band, MICROMETRES[band], 16, 65535, 65534)[:19]
            + struct.pack("<11d40x", gain, 0, 0, 1, 0, 0, 1, 0, LIGHT, PLANCK, BOLTZMANN),
            _block(6, 259),
            _block(7, 47, "BBH", 10, segment, first),
            *(_block(*each) for each in [(8, 61), (9, 45), (10, 47), (11, 259)]),
            counts.round().astype("<u2").tobytes(),
        ]
        name = f"HS_H08_{time:%Y%m%d_%H%M}_B{band:02}_FLDK_R20_S{segment:02}10.DAT" + ".bz2" * packed
        (folder / name).write_bytes(bz2.compress(b"".join(blocks)) if packed else b"".join(blocks))


# The central wavelengths of channels 7 and up.
AGRI = {
    "A": [3.72, 3.72, 6.25, 7.1, 8.5, 10.8, 12.0, 13.5],
    "B": [3.72, 3.72, 6.25, 6.95, 7.42, 8.5, 10.8, 12.0, 13.3],
}


def write_agri(folder, time, satellite, centre, without=(), holes=False, scene=None, disk=False):
    """A 4 km sector of FY-4A or FY-4B that holds the crop around 20 N, 20 degrees east of the satellite.

    `scene` gives the kelvin at latitudes and longitudes, in place of `field`. `disk` writes the whole Earth.
    """
    import h5py

    sub_lon = centre[1] - 20
    lines, columns = (np.arange(2748),) * 2 if disk else (np.arange(700, 1000), np.arange(1720, 2040))
    lat, lon = _ground(columns - 1373.5, lines - 1373.5, 10233137, sub_lon)
    end = time + timedelta(minutes=4)
    stamps = f"{time:%Y%m%d%H%M%S}_{end:%Y%m%d%H%M%S}"
    folder.mkdir(parents=True, exist_ok=True)
    path = (
        folder
        / f"FY4{satellite}-_AGRI--_N_REGC_{sub_lon * 10:04.0f}E_L1-_FDI-_MULT_NOM_{stamps}_4000M_V0001.HDF"
    )
    data, calibration = ("Data/", "Calibration/") if satellite == "B" else ("", "")
    with h5py.File(path, "w") as file:
        texts = {"Satellite Name": f"FY4{satellite}", "Sensor Identification Code": "AGRI"}
        for word, moment in (("Beginning", time), ("Ending", end)):
            texts[f"Observing {word} Date"] = f"{moment:%Y-%m-%d}"
            texts[f"Observing {word} Time"] = f"{moment:%H:%M:%S}.000"
        numbers = {
            "NOMCenterLat": 0.0,
            "NOMCenterLon": sub_lon,
            "NOMSatHeight": ORBIT_KM * 1000,
            "dEA": EQUATOR_KM,
            "dObRecFlat": 298.257223563,
            "Begin Pixel Number": columns[0],
            "End Line Number": lines[-1],
            "RegLength": len(lines),
            "RegWidth": len(columns),
        }
        file.attrs.update({name: np.bytes_(text) for name, text in texts.items()} | numbers)
        for channel, micrometres in enumerate(AGRI[satellite], 7):
            if channel in without:
                continue
            kelvin = scene(lat, lon) if scene else field(lat, lon, micrometres, centre)
            counts = np.nan_to_num((kelvin - 150) / 0.04, nan=65535).round().astype(np.uint16)
            if holes:
                counts[145:150, 155:160] = 65535
            stored = file.create_dataset(f"{data}NOMChannel{channel:02}", data=counts)
            stored.attrs.update(FillValue=np.array([65535], np.uint16), valid_range=[0, 4095])
            table = 150 + 0.04 * np.arange(4096, dtype=np.float32)
            file.create_dataset(f"{calibration}CALChannel{channel:02}", data=table).attrs["valid_range"] = [
                100,
                500,
            ]
    return path


def gridded(centre, lats=None, lons=None, bands=tuple(MICROMETRES)):
    """Laid out like JAXA's P-Tree product, north first."""
    import xarray

    lats = centre[0] - np.arange(-7, 7.01, 0.1) if lats is None else lats
    lons = centre[1] + np.arange(-7, 7.01, 0.1) if lons is None else lons
    coordinates = {"latitude": lats.astype(np.float32), "longitude": lons.astype(np.float32)}
    variables = {
        f"tbb_{band:02}": xarray.Variable(
            tuple(coordinates),
            field(lats[:, None], lons, MICROMETRES[band], centre),
            {"units": "K"},
            {"dtype": "int16", "scale_factor": 0.01, "add_offset": 273.15, "_FillValue": -32768},
        )
        for band in bands
    }
    return xarray.Dataset(variables, coordinates)


def write_gridded(folder, time, dataset):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"NC_H08_{time:%Y%m%d_%H%M}_R21_FLDK.02401_02401.nc"
    dataset.to_netcdf(path)
    return path
