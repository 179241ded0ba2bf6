from commoncurve.datasets import flights, flights_path


def test_every_flight_is_bundled_in_under_two_megabytes():
    data = flights()
    assert flights_path().stat().st_size < 2_000_000
    assert len(data) == 336_776
    assert data.isna().sum()[lambda count: count > 0].to_dict() == {"arr_delay": 9_430}
    assert data[["carrier", "origin", "month", "date"]].nunique().tolist() == [16, 3, 12, 365]


def test_the_first_flight_matches_the_source():
    assert flights().iloc[0].to_dict() == {
        "arr_delay": 11,
        "sched_dep_hour": 5.25,
        "distance": 1400,
        "carrier": "UA",
        "origin": "EWR",
        "month": 1,
        "date": "2013-01-01",
    }
