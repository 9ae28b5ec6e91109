# Turns a script into a C string, without its comment lines.
/^ *#/d
s/[\\"?]/\\&/g
s/.*/"&\\n"/
