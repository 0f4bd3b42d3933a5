# Arrival delay in minutes, from what is known once the plane has left the gate.
input_features:
  - {name: dep_delay, type: number}
  - {name: sched_dep_time, type: number}
  - {name: sched_arr_time, type: number}
  - {name: distance, type: number}
  - {name: time_hour, type: date}
  - {name: carrier, type: category}
  - {name: origin, type: category}
  - {name: dest, type: category}
output_features:
  - {name: arr_delay, type: number}
