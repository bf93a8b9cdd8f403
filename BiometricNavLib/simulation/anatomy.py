"""The phantoms of the virtual suite, in RAS millimetres at end expiration. Liver and gel have a signal of 1."""

from functools import partial

from BiometricNavLib.simulation.solids import Ellipsoid, Layer, Phantom, ellipsoid, tube

_LESION_RAS_MM = (70, 0, 0)
_GEL_RAS_MM = (0, 0, 35)
_MARKER_RAS_MM = (22, 0, 35)


def liver_phantom() -> Phantom:
    """An upper abdomen, as a fat-suppressed T1 image shows it after contrast. The target is a dark lesion."""
    cavity = ellipsoid((0, 15, -10), (124, 82, 330))
    organ, still = partial(Layer, within=cavity), partial(Layer, moves=False)
    ribs = [ellipsoid((0, 15, level), (400, 400, 5.5), (0, 0.45, 1)) for level in range(-85, 170, 27)]
    domes = [ellipsoid((52, 14, -45), (96, 102, 108)), ellipsoid((-56, 12, -55), (92, 100, 104))]
    below_liver = [ellipsoid((-22, -22, -92), (152, 96, 72), (0.52, 0.25, 1)), ellipsoid((-48, -28, -30), (62, 72, 68))]
    kidneys = [((66, -16, -88), (-0.22, -0.2, 1)), ((-68, -16, -76), (0.22, -0.2, 1))]
    hila = [ellipsoid((x - 14 * (1 if x > 0 else -1), y + 7, z - 2), (17, 9, 17), axis) for (x, y, z), axis in kidneys]
    layers = [
        still(0.8, [ellipsoid((0, 13, 0), (148, 108, 900))]),  # skin
        still(0.28, [ellipsoid((0, 13, 0), (145, 105, 880))], fat=True),  # under the skin
        still(0.6, [ellipsoid((0, 14, 0), (137, 95, 560))]),  # muscle
        still(0.15, ribs, within=ellipsoid((0, 15, -10), (132, 90, 350))),
        still(0.04, [cavity]),  # lung
        organ(1.2, [ellipsoid((-22, 48, 68), (42, 38, 62), (0.75, -0.45, 0.8))]),  # heart
        organ(0.3, [*domes, ellipsoid((0, 15, -190), (200, 150, 190))], fat=True),  # in the abdomen
        organ(1.0, [ellipsoid((53, 14, -42), (92, 97, 102)), ellipsoid((-8, 48, 8), (84, 50, 38))], name="Liver"),
        organ(0.3, [*below_liver, ellipsoid(kidneys[0][0], (33, 31, 58), kidneys[0][1])], name="Fat", fat=True),
        organ(
            1.25, [ellipsoid((-96, -14, -4), (22, 44, 46), (0.45, -0.1, 1)), *_stomach(0), *_bowel(0)]
        ),  # spleen, gut
        organ(0.14, [*_stomach(5), *_bowel(3), ellipsoid((52, 52, -52), (13, 13, 28), (-0.4, -0.8, 0.7))]),  # fluid
        organ(1.55, [ellipsoid(centre, (27, 25, 52), axis) for centre, axis in kidneys], name="Kidneys"),
        organ(1.0, [ellipsoid(centre, (20, 18, 43), axis) for centre, axis in kidneys]),  # medulla
        organ(0.3, hila, fat=True),
        organ(1.6, _veins(), name="Veins"),
        organ(0.4, [ellipsoid(_LESION_RAS_MM, (11, 11, 11))]),
        still(0.6, [ellipsoid((x, -66, 0), (29, 20, 700)) for x in (-25, 25)]),  # muscles of the back
        still(1.5, tube(11, (-24, -30, 150), (-17, -12, 50), (-12, 2, -60), (-8, 8, -190))),  # aorta
    ]
    spine = ellipsoid((0, -33, 0), (20, 17, 900))
    discs = [ellipsoid((0, -33, level), (60, 60, 3.5)) for level in range(-196, 200, 30)]
    canal = ellipsoid((0, -59, 0), (9, 8, 900))
    layers += [still(0.5, [spine]), still(0.9, discs, within=spine), still(0.2, [canal])]
    return Phantom(layers, _LESION_RAS_MM)


def _stomach(wall_mm: float) -> list[Ellipsoid]:
    fundus = ellipsoid((-52, 12, 4), [radius - wall_mm for radius in (26, 32, 32)])
    return [fundus, ellipsoid((-42, 42, -34), [radius - wall_mm for radius in (22, 22, 56)], (-0.6, -0.6, 1))]


def _bowel(wall_mm: float) -> list[Ellipsoid]:
    loops = [
        ((-82, 38, -72), (0.3, 0.5, 1)),
        ((-48, 22, -118), (1, 0.6, 0.3)),
        ((-100, 6, -142), (-0.1, 0.2, 1)),
        ((-46, 4, -150), (1, -0.3, 0.5)),
        ((0, 62, -98), (1, 0, 0.1)),
        ((58, 46, -118), (-0.8, 0.5, 0.6)),
        ((88, 6, -158), (0.2, 0.3, 1)),
        ((22, 40, -146), (-1, 0.4, 0.4)),
    ]
    return [ellipsoid(centre, [radius - wall_mm for radius in (12, 12, 32)], axis) for centre, axis in loops]


def _veins() -> list[Ellipsoid]:
    cava, hilum = (22, 0, 42), (36, 14, -24)
    return [
        ellipsoid((21, 4, -70), (9, 9, 132), (0.02, -0.05, 1)),  # inferior vena cava
        *tube(5, cava, (56, -2, 34), (88, -2, 18), (106, 0, -14), (111, 2, -46)),  # hepatic veins
        *tube(5, cava, (44, 28, 26), (60, 52, 2), (72, 68, -24)),
        *tube(4.5, cava, (2, 30, 30), (-24, 54, 20), (-52, 66, 14)),
        *tube(3.5, (56, -2, 34), (72, -24, 18), (84, -38, -6)),
        *tube(2.5, (72, -2, 26), (82, 2, 38), (90, 6, 42)),
        *tube(6.5, (4, 26, -70), hilum, (64, 4, -22), (88, -2, -30), (102, -4, -58)),  # portal veins
        *tube(4.5, hilum, (24, 40, -2), (6, 60, 2), (-22, 72, 0)),
        *tube(4, (56, 6, -22), (48, 2, -2), (50, 0, 18)),
        *tube(4, (60, 6, -22), (74, 26, -2), (92, 34, 4), (104, 38, -2)),
        *tube(3, (74, 26, -2), (72, 28, 22), (66, 26, 42)),
        *tube(3.5, (64, 4, -22), (68, -22, -8), (60, -42, 2)),
    ]


def plain_gel_phantom() -> Phantom:
    """A cylinder of gel with nothing in it, for heating (Schwartz 2012, section 3.3.2). The target is its centre."""
    ends = ellipsoid(_GEL_RAS_MM, (2000, 2000, 50))
    gel = Layer(1.0, [ellipsoid(_GEL_RAS_MM, (48, 42, 2000))], within=ends, within_moves=True, name="Gel")
    return Phantom([gel], _GEL_RAS_MM)


def gel_phantom() -> Phantom:
    """A cylinder of gel in air, holding plastic objects (Schwartz 2012, section 3.3.1). The target is a plastic ball.

    It is 100 mm long and rests 35 mm above isocentre, so a 75 mm stroke keeps it in a 220 mm field of view.
    """
    across = (0, 1, 0)
    rods = [
        ellipsoid((x, 0, 68), (radius, radius, 36), across)
        for x, radius in ((-26, 5), (-10, 4), (4, 3), (15, 2), (24, 1.5))
    ]
    cross = [ellipsoid((-18, 0, 35), (3, 3, 24), (x, 0, 1)) for x in (-0.7, 0.7)]
    rails = [ellipsoid((x, y, 35), (4, 4, 44)) for x, y in ((0, 24), (-14, -22), (14, -22))]
    layers = [
        *plain_gel_phantom().layers,
        Layer(0.0, [*rods, *cross, *rails, ellipsoid(_MARKER_RAS_MM, (8, 8, 8)), ellipsoid((8, 0, 4), (13, 13, 13))]),
        Layer(1.0, [ellipsoid((8, 0, 4), (8, 8, 30), across)]),  # the hole that makes a ring of the larger ball
    ]
    return Phantom(layers, _MARKER_RAS_MM)


PHANTOMS = {"liver": liver_phantom, "gel": gel_phantom, "plain_gel": plain_gel_phantom}
