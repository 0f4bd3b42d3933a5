# Arrival delay, from the flights and two look-up tables. `next_month.py` runs it.
source: {na_values: [NA]}
steps:
  - join: {table: planes.csv, key: tailnum, columns: [year, seats, manufacturer], prefix: plane_}
  - join: {table: airports.csv, key: {dest: faa}, columns: [lat, lon, alt], prefix: dest_}
  - derive:
      plane_age: year - plane_year
      departs: sched_dep_time // 100 + sched_dep_time % 100 / 60
  - filter: air_time IS NOT NULL AND dep_delay < 600  # neither cancelled, diverted nor put off to the next day
columns:
  exclude: [arr_time, air_time, dep_time, sched_dep_time, hour, minute, plane_year, tailnum, flight]
output_features: [{name: arr_delay}]
trainer: {epochs: 3}
