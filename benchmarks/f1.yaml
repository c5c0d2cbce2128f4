# Ergast's Formula 1 tables. The benchmark and the tests copy this beside them.
nodes:
  circuits: {file: circuits.csv, id: circuitId}
  constructors: {file: constructors.csv, id: constructorId}
  drivers: {file: drivers.csv, id: driverId, time: none, encode: {dob: date}}
  status: {file: status.csv, id: statusId}
  races: {file: races.csv, id: raceId, time: date, references: {circuitId: circuits}}
  results:
    file: results.csv
    id: resultId
    time: races.date
    references: {raceId: races, driverId: drivers, constructorId: constructors, statusId: status}
  qualifying:
    file: qualifying.csv
    id: qualifyId
    time: races.date
    references: {raceId: races, driverId: drivers, constructorId: constructors}
  driver_standings:
    file: driver_standings.csv
    id: driverStandingsId
    time: races.date
    references: {raceId: races, driverId: drivers}
  constructor_results:
    file: constructor_results.csv
    id: constructorResultsId
    time: races.date
    references: {raceId: races, constructorId: constructors}
  constructor_standings:
    file: constructor_standings.csv
    id: constructorStandingsId
    time: races.date
    references: {raceId: races, constructorId: constructors}
targets: {file: driver_dnf.parquet, node_type: drivers, id: driverId, time: date, label: label}
