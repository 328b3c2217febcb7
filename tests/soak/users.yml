# The fleet shows no credentials. The other two users are for the password guessers, and have bcrypt's test vector for `U*U`.
users:
  - { name: anonymous, admin: true }
  - { name: ann, admin: true, password_hash: "$2a$05$CCCCCCCCCCCCCCCCCCCCC.E5YPO9kmyuRGyh0XouQYb4YMJKvyOeW" }
  - { name: bob, admin: true, password_hash: "$2a$05$CCCCCCCCCCCCCCCCCCCCC.E5YPO9kmyuRGyh0XouQYb4YMJKvyOeW" }
