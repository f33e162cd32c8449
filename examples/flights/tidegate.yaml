name: flights
timezone: America/New_York
vars: { late_minutes: 15 }
